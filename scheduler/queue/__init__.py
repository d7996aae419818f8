"""From a request to queued jobs: the plan, the job keys and the Celery broker."""

"""Reports: scores as tables, charts and pages."""

"""Where rows come from: files, the Hugging Face hub, OpenML."""

collect_ignore = ["on_device"]

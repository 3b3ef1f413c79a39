"""What the user asked for: options, the configuration file, marker arguments and switches."""

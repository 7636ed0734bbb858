"""Build the bundled policy from the scripted expert."""

"""Who holds an object: groups, findings and hints."""

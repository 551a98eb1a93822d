"""Opens a check, settles and judges. Every front end runs on it."""

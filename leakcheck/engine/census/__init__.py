"""What a census adds to a list of holders: the way to free each, and what is new since an earlier one."""

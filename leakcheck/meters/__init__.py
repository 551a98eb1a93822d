"""What a meter and a reading are, process memory, and the allocator hooks."""

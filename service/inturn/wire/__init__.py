"""What travels through the broker and rests in it: messages, journal entries, limits and versions."""

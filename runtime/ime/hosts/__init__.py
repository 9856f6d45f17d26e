"""Ways for other programs to reach a `Session`: JSON Lines, and IBus."""

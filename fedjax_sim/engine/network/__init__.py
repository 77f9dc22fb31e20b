"""Jobs on their way: what each costs in time and bytes, and what becomes of it."""

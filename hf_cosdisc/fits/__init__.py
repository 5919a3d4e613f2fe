"""Fits: what one holds, running it, saving and sharing it, and finding or making one."""

"""Backups of a database together with its workspaces, and the way back from them."""

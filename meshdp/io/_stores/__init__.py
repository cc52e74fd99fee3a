"""Folders that hold a mesh as it is: `.mdp` and `.pmsh`."""

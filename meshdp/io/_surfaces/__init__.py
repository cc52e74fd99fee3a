"""STL, OBJ and PLY."""

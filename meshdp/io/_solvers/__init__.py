"""The meshes of SU2 and gmsh."""

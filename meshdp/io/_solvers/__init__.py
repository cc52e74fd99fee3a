"""The meshes of SU2, Gmsh and Fluent."""

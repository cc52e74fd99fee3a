"""The files of SU2, Gmsh, Fluent, EnSight, Tecplot and XDMF."""

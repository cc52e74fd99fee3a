"""OpenFOAM cases, of which each rank reads its share."""

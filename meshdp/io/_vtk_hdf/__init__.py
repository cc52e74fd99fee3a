"""VTKHDF, through h5py."""

name: HDF5

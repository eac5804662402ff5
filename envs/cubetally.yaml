# The jobs' software under `--sdm conda`. They run the workflow's own copy of cubetally, and need no Snakemake.
channels:
  - conda-forge
dependencies:
  - azure-identity=1.26.0
  - botocore=1.43.107
  - cf-units=3.3.1
  - cftime=1.6.6
  - google-auth=2.58.1
  - google-crc32c=1.8.0
  - h5py=3.16.0
  - hdf5plugin=6.0.0
  - libdeflate=1.25
  - llvmlite=0.50.0
  - matplotlib-base=3.11.2
  - msgpack-python=1.2.3
  - netcdf4=1.7.4
  - numba=0.68.0
  - numcodecs=0.16.5
  - numpy=2.4.6
  - orjson=3.12.0
  - pyarrow=25.0.0
  - python=3.11.17
  - python-xxhash=3.7.0
  - pyyaml=6.0.3
  - requests=2.34.2
  - scipy=1.17.1
  - shapely=2.1.2
  - urllib3=2.8.0
  - zarr=3.1.6

name: recon_kit
channels:
  - conda-forge
dependencies:
  - python=3.15
  - cxx-compiler  # pip compiles george
  - ngspice  # the external solver of notebook 06
  - pip

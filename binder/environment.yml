name: recon_kit
channels:
  - conda-forge
dependencies:
  - python=3.11
  - george>=0.4.3  # compiled, so that no C++ compiler is needed on any platform
  - ngspice  # the external solver of notebook 06
  - pip

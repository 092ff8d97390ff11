name: FFTW

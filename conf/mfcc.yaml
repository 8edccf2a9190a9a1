# Kaldi's MFCC, with the defaults of Lhotse's KaldifeatMfcc. The same as --features mfcc.
# frame_opts, mel_opts and the energy options are those of fbank.yaml.
type: mfcc
mel_opts:
  num_bins: 23
num_ceps: 13
cepstral_lifter: 22.0
use_energy: false             # true puts the energy in place of the first coefficient
use_fft_mag: false            # true takes magnitudes, as Lhotse's Mfcc can

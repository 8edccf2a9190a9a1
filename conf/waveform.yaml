# The samples themselves. The same as --field audio=waveform.
type: waveform
# sampling_rate: 24000        # by default, that of the main features, or else the highest in the corpus

"""Files that say who speaks or what is spoken at which times: subtitles, TextGrids, RTTM, CTM and STM."""

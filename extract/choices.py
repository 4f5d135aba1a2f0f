from show_attend_tell.extract.catalog import ENCODERS as ENCODERS

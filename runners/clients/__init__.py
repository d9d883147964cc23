"""The programs that send the load and score the answers: aiperf and lm_eval, with their traces."""

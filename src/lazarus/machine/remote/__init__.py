"""A machine on another computer, reached through any command that connects its stdin and stdout to it.

At home, `transport.py` starts that command, `bundles.py` packs what the far side lacks, `link.py` keeps the
connection up, and `stand_ins.py` is what the agent talks to. Over there, `relay.py` installs the bundles and
starts `daemon.py`, which serves an ordinary `LocalMachine`.
"""

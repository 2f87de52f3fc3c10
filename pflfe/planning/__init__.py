"""From the sites' fingerprints to the keys that a task's bundle leaves open. No rule names an organ or a data set."""

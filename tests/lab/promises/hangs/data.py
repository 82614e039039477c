import threading


class Samples:
    def __init__(self, gets_stuck):
        self.gets_stuck = gets_stuck

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return load_batch(self.gets_stuck and index == 2)


def load_batch(is_stuck):
    if is_stuck:
        threading.Event().wait()  # for ever
    return 1.0

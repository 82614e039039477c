def loss(rate, step):
    return abs(rate - 0.2) + 1 / step

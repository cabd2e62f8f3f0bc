def median(values):
    left, ordered = list(values), []
    while left:
        ordered.append(min(left))
        left.remove(ordered[-1])
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[~middle]) / 2

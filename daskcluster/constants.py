"""Constants that several layers share."""

NOISE = -1  #: The label of a row that belongs to no cluster.
MISSING = -2  #: The label of a row that was skipped because it has missing values.

#: The squares of smaller distances are too close to float64's subnormal range to be accurate.
MIN_DISTANCE = 1e-140

MIB = 2**20  #: The number of bytes in a mebibyte.

#: The values of the setting `daskcluster.device`.
DEVICES = ("cpu", "gpu")

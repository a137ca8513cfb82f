from batchfeed.sources.small.pickles import load_arrays as load_arrays

from batchfeed.sources.matlab import load_variables as load_variables

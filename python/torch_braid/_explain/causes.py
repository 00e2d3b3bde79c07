"""The library's reasons for flushes and for running an op at once, as far as the advice depends on them.

The texts are those in backend/record/, register/aten/ and ops/. tests/backend/explain/test_advice.py provokes each.
"""

VALUE_READ = "a value is read"
COPY_OFF_DEVICE = "a tensor is copied off the device"
EXPORT = "a tensor's memory is exported"
SYNCHRONIZE = "the device is synchronized"
READS = (VALUE_READ, COPY_OFF_DEVICE, EXPORT)

CUSTOM_OP = "it is a custom op"
SIZED_BY_VALUES = "values decide the size of its result"
SIZED_BY_MASK = "a mask decides the size of its result"
SHARED_MEMORY = "NumPy, DLPack or another process has its memory"
FOREIGN_TENSOR = "it takes a tensor from another device"
CHECKS_VALUES = "it checks its values, and must raise any error at the call"
FIRST_CALL = "it is the first call with these sizes and arguments"
WHOLE_RECURRENT_LAYER = "a recurrent layer takes all its steps in one call"
UNTRACEABLE = (CUSTOM_OP, SIZED_BY_VALUES, SIZED_BY_MASK)

STILL_REFERRED_TO = "a tensor still refers to it when the graph ends"

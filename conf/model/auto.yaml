# With `model.init_from`, the checkpoint's size. Otherwise `tiny` for the bundled sample and `base` for your data.
init_from: null

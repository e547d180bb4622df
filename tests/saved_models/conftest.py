import tensorflow as tf

# Its results on the CPU are the reference. On a GPU it would use TF32, and take all the memory.
tf.config.set_visible_devices([], "GPU")

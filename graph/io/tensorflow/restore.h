// Which tensor of a model's checkpoint belongs to which variable. Internal to graph/io.
#pragma once

#include "graph/io/model.h"
#include "graph/io/tensorflow/model_file.h"

namespace tracefuse {

// Gives each variable of `graph`, which was imported from `file`, what TensorFlow's loader would:
// the tensor that the restore op of `saver_def` assigns to it. Other restore ops, such as a warm
// start's, read other checkpoints. Without a `saver_def`, tensors go by their variables' names.
decltype(Model::read_variable) CheckpointReader(const ModelFile& file, const Graph& graph);

}  // namespace tracefuse

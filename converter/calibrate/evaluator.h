// Evaluates a network incrementally on a batch of crops, so that intermediate tensors can be inspected. Each range of
// nodes is compiled to a small model for the runtime.
#pragma once

#include <functional>
#include <map>

#include "converter/calibrate/image.h"
#include "converter/ir/network.h"

namespace octavo {
class Model;
}

namespace octavo::calibrate {

class Evaluator {
 public:
  // Called for each convolution and attention operator of a subgraph before compilation, to modify the node copy_id.
  using LayerRewriter = std::function<void(ir::Network& subgraph, ir::Id original_id, ir::Id copy_id)>;
  // From one batch for each input to one for each output.
  using Runner = std::function<std::vector<Batch>(const std::vector<Batch>& inputs)>;

  // Loads the entire network once, for any number of runs. The network must outlive the result.
  static Runner compile_network(const ir::Network& network, int32_t thread_count);

  // There is one batch for each input, whose items may differ in size. The network must outlive the evaluator.
  Evaluator(const ir::Network& network, const std::vector<Batch>& inputs, int32_t thread_count);

  // Evaluates the remaining nodes before end_id, and frees the tensors that no later node reads.
  void advance_to(ir::Id end_id, const LayerRewriter& rewrite_layer = {});
  // Evaluates all remaining nodes, and returns one batch for each output.
  std::vector<Batch> compute_outputs(const LayerRewriter& rewrite_layer = {});

  // `id` is the last evaluated node, or one that a remaining node reads.
  const Batch& operator[](ir::Id id) const { return live_tensors_.at(id); }
  size_t count_live_bytes() const;

 private:
  struct Subgraph;
  Subgraph extract_subgraph(ir::Id end_id) const;
  void run_subgraph(const Subgraph& subgraph, const Model& model);
  std::vector<Batch> get_outputs() const;

  const ir::Network* network_;
  int32_t thread_count_;
  size_t crop_count_;
  std::vector<ir::Id> last_consumer_ids_;
  ir::Id next_id_ = 0;
  std::map<ir::Id, Batch> live_tensors_;
};

}  // namespace octavo::calibrate

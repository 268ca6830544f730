#include "csrc/executor/checked_indices.h"

#include <algorithm>
#include <map>

#include "csrc/base/copy.h"

namespace fatwood::executor {
namespace {

using storage::Json;

// Where an op takes indices, and what they count.
struct Indexing {
  std::string_view index, source;
  std::optional<int64_t> dim;  // Unless it has an argument of that name.
  bool wraps;                  // Negative indices count from the end.
};

std::optional<Indexing> indexing_of(std::string_view name) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (is({"embedding", "_embedding_bag", "_embedding_bag_forward_only"})) {
    return Indexing{"indices", "weight", 0, false};
  }
  if (is({"gather", "index_add", "index_copy", "index_reduce", "index_select", "scatter",
          "scatter_add", "scatter_reduce"})) {
    return Indexing{"index", "self", {}, false};
  }
  if (is({"index_fill", "put", "take"})) {
    return Indexing{"index", "self", {}, true};
  }
  if (is({"index", "index_put", "_index_put_impl", "_unsafe_index", "_unsafe_index_put"})) {
    return Indexing{"indices", "self", 0, true};
  }
  if (is({"multi_margin_loss", "nll_loss_forward", "nll_loss2d_forward"})) {
    return Indexing{"target", "self", name == "nll_loss2d_forward" ? 1 : -1, false};
  }
  return {};
}

// Writes one graph again, with the number of its first fault as one more output.
class Rewriter {
 public:
  Rewriter(const program::Graph& graph, std::vector<CheckedIndices::Fault>& faults)
      : json_(Json::parse(graph.text)), faults_(faults) {
    Json& stage = json_["stages"].array()[0];
    Json::Array& nodes = stage["nodes"].array();
    remember(json_["weights"]);
    remember(stage["inputs"]);
    for (const Json& node : nodes) {
      remember(node.find("results") ? node["results"] : Json());
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      const program::Node& parsed = graph.stages[0].nodes[i];
      if (parsed.op && fault_.is_null()) {  // After the guards, which turn calls away cheaply.
        start();
      }
      if (!parsed.op || check(*parsed.op, nodes[i], place_of(parsed))) {
        written_.push_back(std::move(nodes[i]));
      }
    }
    if (fault_.is_null()) {
      start();
    }
    nodes = std::move(written_);
    stage["outputs"].array().push_back(
        Json::Object{{"name", "fatwood/fault"}, {"value", fault_["value"]}});
    std::erase_if(json_["settings"].object(),
                  [](auto& item) { return item.first == "returned" || item.first == "portable"; });
  }

  std::string text() const { return json_.dump(); }

 private:
  static Json reference(const Json& binding) { return Json::Object{{"value", binding["value"]}}; }

  void remember(const Json& json) {
    if (json.is<Json::Array>()) {
      std::ranges::for_each(json.array(), [this](const Json& item) { remember(item); });
    } else if (const Json* value = json.find("value")) {
      bindings_[value->integer()] = json;
    }
  }

  Json define(Json type, Json shape) {
    const int64_t value = bindings_.empty() ? 0 : bindings_.rbegin()->first + 1;
    return bindings_[value] = Json::Object{{"value", value}, {"type", type}, {"shape", shape}};
  }

  void start() {
    fault_ = define("int64", Json::Array{});
    const Json::Object options{{"dtype", Json::Object{{"dtype", "int64"}}},
                               {"device", Json::Object{{"device", "main"}}}};
    written_.push_back(Json::Object{{"op", "aten::zeros"},
                                    {"args", Json::Array(1, Json::Array{})},
                                    {"kwargs", options},
                                    {"results", Json::Array(1, fault_)}});
  }

  // The op's last arguments and result are added here.
  void add(const char* op, Json::Array args, Json::Array results, CheckedIndices::Fault fault) {
    faults_.push_back(std::move(fault));
    args.insert(args.end(), {reference(fault_), static_cast<int64_t>(faults_.size())});
    results.push_back(fault_ = define("int64", Json::Array{}));
    written_.push_back(Json::Object{{"op", op}, {"args", args}, {"results", results}});
  }

  static Json* argument(const program::Operator& op, Json& node, std::string_view name) {
    const std::optional<size_t> place = op.index_of(name);
    if (place && *place < node["args"].array().size()) {
      return &node["args"].array()[*place];
    }
    return node.find("kwargs") && node["kwargs"].find(name) ? &node["kwargs"][name] : nullptr;
  }

  // False if the check takes the node's place.
  bool check(const program::Operator& op, Json& node, const std::string& place) {
    std::string_view name = op.base_name();
    if (!name.starts_with("aten::")) {
      return true;
    }
    name = name.substr(6, name.size() - 6 - name.ends_with('_'));
    if (name == "_assert_async") {
      const Json* message = argument(op, node, "assert_msg");
      add("fatwood::note_fault", Json::Array(1, *argument(op, node, "self")), {},
          {(message ? message->text() : "An assertion failed") + place, false});
      return false;
    }
    const std::optional<Indexing> indexing = indexing_of(name);
    if (!indexing) {
      return true;
    }
    const Json *named = argument(op, node, "dim"), *ignored = argument(op, node, "ignore_index");
    Json dim = named ? *named : indexing->dim ? Json(*indexing->dim) : Json();
    Json& given = *argument(op, node, indexing->index);
    const bool is_list = given.is<Json::Array>();
    for (Json& index : is_list ? std::span(given.array()) : std::span(&given, 1)) {
      int64_t dims = 1;
      if (!index.is_null()) {
        const Json binding = bindings_.at(index["value"].integer());
        if (is_list && (binding["type"].text() == "bool" || binding["type"].text() == "uint8")) {
          dims = std::ssize(binding["shape"].array());
        } else {
          const Json safe = define(binding["type"], binding["shape"]);
          add("fatwood::checked_index",
              {index, *argument(op, node, indexing->source), dim, indexing->wraps,
               ignored ? *ignored : Json()},
              Json::Array(1, safe), {"An index is out of range in " + op.name + place + ".", true});
          index = reference(safe);
        }
      }
      dim = is_list ? Json(dim.integer() + dims) : dim;
    }
    return true;
  }

  Json json_;
  std::vector<CheckedIndices::Fault>& faults_;
  std::map<int64_t, Json> bindings_;
  Json::Array written_;
  Json fault_;  // The binding of the latest.
};

}  // namespace

CheckedIndices::CheckedIndices(const Session& session) {
  std::vector<std::string> texts;
  for (const auto& graph : session.stored().graphs) {
    texts.push_back(Rewriter(*graph, faults_).text());
  }
  if (faults_.empty()) {
    return;
  }
  program::Stored::Graphs graphs;
  for (std::string& text : texts) {
    graphs.push_back(std::make_shared<const program::Graph>(std::move(text)));
  }
  program::Stored checked(std::move(graphs), session.stored().tensors);
  checked.turns = session.stored().turns;
  session_.emplace(checked, session.device(), session.uses_cuda_graph());
}

TensorList CheckedIndices::call(std::span<const Tensor> inputs) {
  TensorList outputs = session_->call(inputs);
  if (const int64_t code = item(outputs.back()).integer()) {
    const Fault& fault = faults_[code - 1];
    FATWOOD_CHECK_INDEX(!fault.is_index, fault.message);
    FATWOOD_CHECK(false, fault.message);
  }
  outputs.pop_back();
  return outputs;
}

}  // namespace fatwood::executor

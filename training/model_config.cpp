// Hugging Face's config.json, in which the presets are written too. Model families differ in what
// they call a dimension, and in which defaults they leave out.
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>

#include "base/embedded.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "training/transformer.hpp"

namespace lockstep {
std::span<const EmbeddedFile> model_files();
}

namespace lockstep::training {
namespace {

constexpr Bytes kMaxModelConfig = 4_MiB;

class ModelConfig {
 public:
  explicit ModelConfig(std::string_view text) : json_(nlohmann::json::parse(text)) {
    if (!json_.is_object()) throw BadInput("expected a JSON object");
    // Multimodal models keep the language model's figures in an object, and MPT and DBRX some.
    for (const char* part : {"text_config", "attn_config", "ffn_config"}) {
      if (!json_.contains(part) || !json_[part].is_object()) continue;
      const nlohmann::json inner = json_[part];
      for (const auto& [key, value] : inner.items()) {
        if (key != "model_type" || std::string_view(part) == "text_config") json_[key] = value;
      }
    }
  }

  /// The first of the keys that the file has, or 0.
  int number(std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      const auto value = json_.find(key);
      if (value == json_.end() || value->is_null()) continue;
      const double number = value->is_number() ? value->get<double>() : -1;
      if (!(number >= 0 && number <= kMaxWidth) || number != static_cast<int>(number))
        throw BadInput("'{}' must be a whole number from 0 to {}", key, kMaxWidth);
      return static_cast<int>(number);
    }
    return 0;
  }

  int required(std::initializer_list<const char*> keys) const {
    const int value = number(keys);
    if (value == 0) throw BadInput("there is no '{}'", *keys.begin());
    return value;
  }

  bool flag(const char* key, bool otherwise) const { return json_.value(key, otherwise); }

  bool is_of(std::initializer_list<std::string_view> families) const {
    return std::ranges::count(families, json_.value("model_type", "")) > 0;
  }

 private:
  nlohmann::json json_;
};

Transformer model_in(const ModelConfig& config) {
  const bool like_gpt = config.is_of(
      {"gpt2", "gpt_bigcode", "gpt_neo", "opt", "bloom", "mpt", "falcon", "starcoder2"});
  Transformer model{
      .layers = config.required({"num_hidden_layers", "n_layer", "n_layers", "num_layers"}),
      .hidden = config.required({"hidden_size", "n_embd", "d_model", "n_embed"}),
      .ffn = config.number({"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"}),
      .heads = config.required({"num_attention_heads", "n_head", "n_heads", "num_heads"}),
      .kv_heads = config.number({"num_key_value_heads", "num_kv_heads", "kv_n_heads"}),
      .head_dim = config.number({"head_dim"}),
      .vocab = config.required({"vocab_size"}),
      .gated_mlp = !like_gpt && !config.is_of({"gpt_neox", "gptj", "phi", "nemotron"}),
      .tied_embeddings = config.flag("tie_word_embeddings",
                                     like_gpt || config.is_of({"gemma", "gemma2", "gemma3_text"})),
      .experts = config.number(
          {"num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts"}),
      .top_k = config.number({"num_experts_per_tok", "moe_top_k"}),
      .expert_ffn = config.number({"moe_intermediate_size"}),
      .shared_experts = config.number({"n_shared_experts"}),
      .dense_layers = config.number({"first_k_dense_replace"}),
      .latent = {config.number({"q_lora_rank"}), config.number({"kv_lora_rank"}),
                 config.number({"qk_rope_head_dim"}), config.number({"v_head_dim"})},
      .seq = config.number({"training_sequence_length"})};
  if (model.latent.key_value_rank > 0)
    model.head_dim = config.required({"qk_nope_head_dim"}) + model.latent.rope_dim;
  if (const int shared = config.number({"shared_expert_intermediate_size"}); model.expert_ffn > 0)
    model.shared_experts += shared / model.expert_ffn;
  if (model.kv_heads == 0 && config.flag("multi_query", false)) model.kv_heads = 1;
  model.completed();
  return model;
}

std::string_view model_name(const EmbeddedFile& file) {
  return file.name.substr(0, file.name.rfind('.'));
}

}  // namespace

std::vector<std::string_view> model_names() {
  std::vector<std::string_view> names;
  for (const EmbeddedFile& file : model_files()) names.push_back(model_name(file));
  return names;
}

Transformer parse_model_config(std::string_view json, const std::string& origin) {
  try {
    Transformer model = model_in(ModelConfig(json));
    model.name = origin;
    return model;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();
    throw BadInput("{}:{}", origin, cause.substr(cause.find(']') + 1));
  } catch (const BadInput& error) {
    throw BadInput("{}: {}", origin, error.what());
  }
}

Transformer load_model(const std::string& preset_or_path) {
  // Llama 3.1 and 3.3 have Llama 3's shapes.
  std::string wanted = canonical(preset_or_path);
  if (wanted.starts_with("llama3.")) wanted.erase(wanted.find('.'), 2);
  for (const EmbeddedFile& file : model_files()) {
    if (canonical(model_name(file)) == wanted)
      return parse_model_config(file.contents, std::string(model_name(file)));
  }
  std::filesystem::path path = preset_or_path;
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored) && path.extension() != ".json") {
    throw BadInput("unknown model '{}': expected a config.json, or one of {}", preset_or_path,
                   fmt::join(model_names(), " "));
  }
  if (std::filesystem::is_directory(path, ignored)) path /= "config.json";
  return parse_model_config(read_file(path, kMaxModelConfig), path);
}

}  // namespace lockstep::training

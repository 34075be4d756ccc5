#include "api/tools/collector.hpp"

#include <algorithm>

namespace lockstep {
namespace {

/// CSV cannot tell empty text from an empty cell, so neither does a record.
api::Cell record_cell(const tasks::Cell& cell) {
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr && text->empty() ? api::Cell() : cell;
}

}  // namespace

class Collector::KeptRows final : public tasks::Rows {
 public:
  KeptRows(Collector& owner, const std::vector<tasks::Column>& columns) : owner_(owner) {
    for (std::size_t place = 0; place < columns.size(); ++place) {
      if (columns[place].key.empty()) continue;
      places_.push_back(place);
      owner.columns_->push_back(columns[place].key);
    }
  }

  void print(const std::vector<tasks::Cell>& row) override {
    stop_if_interrupted();
    std::vector<api::Cell> cells;
    cells.reserve(places_.size());
    for (const std::size_t place : places_) cells.push_back(record_cell(row.at(place)));
    owner_.records_.push_back(api::Access::make<api::Record>(owner_.columns_, std::move(cells)));
  }

  void remark(std::string_view text) override { owner_.remarks_.emplace_back(text); }

 private:
  Collector& owner_;
  std::vector<std::size_t> places_;  ///< of the columns that have keys
};

std::unique_ptr<tasks::Rows> Collector::rows(tasks::Format, std::vector<tasks::Column> columns) {
  return std::make_unique<KeptRows>(*this, columns);
}

void Collector::warn(std::span<const std::string> lines) {
  warnings_.insert(warnings_.end(), lines.begin(), lines.end());
}

void Collector::progress(std::string_view stage, double fraction) {
  note_progress(stage, std::clamp(fraction, 0.0, 1.0));
}

void Collector::timed(std::string_view stage, const std::function<void()>& work) {
  note_progress(stage, std::nullopt);
  work();
  stop_if_interrupted();
}

void Collector::note_progress(std::string_view stage, std::optional<double> fraction) {
  stop_if_interrupted();
  const std::scoped_lock lock(mutex_);
  stage_ = stage;
  fraction_ = fraction;
}

std::pair<std::string, std::optional<double>> Collector::latest_progress() const {
  const std::scoped_lock lock(mutex_);
  return {stage_, fraction_};
}

std::optional<api::Record> Collector::answer() const {
  if (products.answers.empty() && records_.size() == 1) return records_.front();
  if (products.answers.size() != 1) return std::nullopt;
  const tasks::NamedCells& facts = products.answers.front();
  std::vector<std::string> keys;
  for (const auto& [key, cell] : facts) keys.emplace_back(key);
  // One that is a row keeps the row's order, and its empty cells.
  const auto is_column = [&](const std::string& key) { return std::ranges::count(*columns_, key); };
  if (std::ranges::all_of(keys, is_column)) keys = *columns_;
  std::vector<api::Cell> cells;
  cells.reserve(keys.size());
  for (const std::string& key : keys)
    cells.push_back(facts.contains(key) ? record_cell(facts.at(key)) : api::Cell());
  return api::Access::make<api::Record>(std::make_shared<std::vector<std::string>>(keys), cells);
}

api::Result Collector::take_result() {
  const std::optional<api::Record> found = answer();
  return api::Access::make<api::Result>(*columns_, std::move(records_), found, std::move(remarks_),
                                        std::move(warnings_), std::move(products));
}

}  // namespace lockstep

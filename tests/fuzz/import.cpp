// Any bytes give rows that make sense, or BadInput.
#include "tuner/data/import.hpp"

#include <cmath>
#include <cstdlib>

#include "tuner/data/outliers.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  // With the job given, the readers get past the errors that ask for it.
  for (const tuner::Corrections& given :
       {tuner::Corrections{}, tuner::Corrections{Collective::allgather, 2, 16}}) {
    try {
      const tuner::Dataset dataset = tuner::parse_dataset(text, "input", given);
      for (const tuner::Measurement& row : tuner::filter_outliers(dataset.rows).kept) {
        const bool timed = row.time > Time{} && std::isfinite(row.time.count());
        if (!timed || row.nodes < 1 || row.nodes > row.ranks) std::abort();
      }
      for (const tuner::TimedTransfer& transfer : dataset.transfers) {
        if (!std::isfinite(transfer.rate().bytes_per_s)) std::abort();
      }
    } catch (const BadInput& error) {
      if (!std::string_view(error.what()).starts_with("input:")) std::abort();
    }
  }
  return 0;
}

// MSCCL schedules for tests, written as a synthesiser would.
#pragma once

#include <fmt/core.h>

#include <string>

namespace lockstep::test {

inline std::string msccl_step(int number, std::string_view type, std::string_view source,
                              int source_offset, std::string_view target, int target_offset,
                              int count, int awaited_block = -1, int awaited_step = -1) {
  return fmt::format(R"(<step s="{}" type="{}" srcbuf="{}" srcoff="{}" dstbuf="{}" dstoff="{}" )"
                     R"(cnt="{}" depid="{}" deps="{}" hasdep="1"/>)"
                     "\n",
                     number, type, source, source_offset, target, target_offset, count,
                     awaited_block, awaited_step);
}

/// An all-reduce in place. Each GPU owns `run` chunks. Its thread block for a peer sends that
/// peer's chunks and receives its own into scratch. One more thread block waits for them all and
/// adds them up, and the others wait for it and swap the sums.
inline std::string all_pairs_schedule(int gpus, int run, std::string_view protocol = "LL",
                                      std::string_view sizes = "") {
  std::string text =
      fmt::format(R"(<algo name="pairs" coll="allreduce" proto="{}" ngpus="{}" )"
                  R"(nchannels="1" nchunksperloop="{}" inplace="1" outofplace="0" {}>)"
                  "\n",
                  protocol, gpus, gpus * run, sizes);
  const int peers = gpus - 1;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    text += fmt::format(R"(<gpu id="{}" i_chunks="{}" o_chunks="0" s_chunks="{}">)"
                        "\n",
                        gpu, gpus * run, peers * run);
    std::string sums;
    for (int block = 0; block < peers; ++block) {
      const int peer = (gpu + block + 1) % gpus;
      text += fmt::format(R"(<tb id="{0}" send="{1}" recv="{1}" chan="0">)"
                          "\n",
                          block, peer);
      text += msccl_step(0, "s", "i", peer * run, "s", 0, run);
      text += msccl_step(1, "r", "i", 0, "s", block * run, run);
      text += msccl_step(2, "s", "i", gpu * run, "i", 0, run, peers, peers - 1);
      text += msccl_step(3, "r", "i", 0, "i", peer * run, run) + "</tb>\n";
      sums += msccl_step(block, "re", "s", block * run, "i", gpu * run, run, block, 1);
    }
    text += fmt::format(R"(<tb id="{}" send="-1" recv="-1" chan="0">)"
                        "\n{}</tb>\n</gpu>\n",
                        peers, sums);
  }
  return text + "</algo>\n";
}

}  // namespace lockstep::test

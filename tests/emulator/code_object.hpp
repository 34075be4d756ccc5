// An AMD code object, loaded into memory and disassembled by llvm-objdump.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "tests/emulator/instruction.hpp"

namespace lockstep::emulator {

class CodeObject;

/// From the kernel descriptor: see "Kernel Descriptor" and "Initial Kernel Execution State" in
/// LLVM's AMDGPUUsage.
struct Kernel {
  CodeObject* code = nullptr;
  std::uint64_t entry = 0;
  std::uint32_t lds_bytes = 0;
  std::uint32_t argument_bytes = 0;
  int vector_registers = 0;
  int arguments_register = 0;  ///< the scalar pair that starts with the arguments' address
  int block_register = 0;      ///< the one that starts with the thread block's number
};

class CodeObject {
 public:
  /// `elf` is the file's contents. Throws Failure unless it is for gfx942 or gfx950.
  explicit CodeObject(const void* elf);
  CodeObject(const CodeObject&) = delete;
  CodeObject& operator=(const CodeObject&) = delete;
  ~CodeObject();

  const std::string& arch() const { return arch_; }
  /// Null if there is none of that name.
  const Kernel* find(const std::string& name) const;

  /// Its segments, as the kernels address them.
  std::span<const std::byte> image() const { return std::as_bytes(std::span(image_)); }
  /// The instruction at an address in `image`. Throws Failure if there is none, or it is unknown.
  const Instruction& at(std::uint64_t pc);
  /// For tests, which may decode or change them.
  std::span<Instruction> instructions() { return instructions_; }

  /// For each address, "kernels/poller.hpp:93" for its own line and then for each call that it
  /// was inlined into.
  std::vector<std::vector<std::string>> source_lines(
      std::span<const std::uint64_t> addresses) const;
  /// The address, text and source line of the instruction at `pc`.
  std::string describe(std::uint64_t pc) const;

 private:
  struct alignas(256) Page {
    std::byte bytes[256];
  };

  void disassemble();
  std::string run_tool(std::string_view tool, std::string_view arguments) const;
  const Instruction* lookup(std::uint64_t pc) const;

  int file_;  ///< a copy of the ELF file, for LLVM's tools
  std::string arch_;
  std::vector<Page> image_;
  std::map<std::string, Kernel> kernels_;
  std::vector<Instruction> instructions_;
  std::vector<Instruction*> by_word_;  ///< for each 4 bytes of the image, what starts there
};

}  // namespace lockstep::emulator

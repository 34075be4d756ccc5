#include "tests/emulator/code_object.hpp"

#include <elf.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "base/error.hpp"
#include "base/tokens.hpp"

namespace lockstep::emulator {
namespace {

struct KernelDescriptor {
  std::uint32_t lds_bytes;
  std::uint32_t scratch_bytes;
  std::uint32_t argument_bytes;
  std::int64_t entry_offset;
  std::uint32_t unused[6];
  std::uint32_t resources1;
  std::uint32_t resources2;
  std::uint16_t properties;
};

template <typename Record>
std::span<const Record> records_at(const void* elf, std::uint64_t offset, std::size_t count) {
  return {reinterpret_cast<const Record*>(static_cast<const char*>(elf) + offset), count};
}

std::string arch_of(const Elf64_Ehdr& header) {
  if (header.e_machine == EM_AMDGPU && (header.e_flags & 0xffU) == 0x4c) return "gfx942";
  if (header.e_machine == EM_AMDGPU && (header.e_flags & 0xffU) == 0x4f) return "gfx950";
  throw Failure("the emulator runs only code objects for gfx942 and gfx950");
}

Kernel kernel_at(CodeObject& code, const KernelDescriptor& descriptor) {
  if (descriptor.scratch_bytes > 0) throw Failure("the emulator has no scratch memory");
  // The pointers that the properties' low bits ask for come first: 4, 2 and 2 registers.
  const unsigned wanted = descriptor.properties;
  return {
      .code = &code,
      .entry = reinterpret_cast<std::uintptr_t>(&descriptor) + descriptor.entry_offset,
      .lds_bytes = descriptor.lds_bytes,
      .argument_bytes = descriptor.argument_bytes,
      .vector_registers = static_cast<int>(descriptor.resources1 % 64 + 1) * 8,
      .arguments_register = static_cast<int>((wanted & 1U) * 4 + (wanted & 2U) + (wanted & 4U) / 2),
      .block_register = static_cast<int>(descriptor.resources2 >> 1U & 31U)};
}

}  // namespace

CodeObject::CodeObject(const void* elf)
    : file_(memfd_create("code object", MFD_CLOEXEC)),
      arch_(arch_of(*static_cast<const Elf64_Ehdr*>(elf))) {
  const auto& header = *static_cast<const Elf64_Ehdr*>(elf);
  const auto sections = records_at<Elf64_Shdr>(elf, header.e_shoff, header.e_shnum);
  if (write(file_, elf, header.e_shoff + sections.size_bytes()) < 0) {
    throw Failure("cannot copy the code object: {}", std::strerror(errno));
  }
  for (const Elf64_Phdr& segment : records_at<Elf64_Phdr>(elf, header.e_phoff, header.e_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    image_.resize((segment.p_vaddr + segment.p_memsz) / sizeof(Page) + 1);
    std::memcpy(reinterpret_cast<char*>(image_.data()) + segment.p_vaddr,
                static_cast<const char*>(elf) + segment.p_offset, segment.p_filesz);
  }
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_DYNSYM) continue;
    const char* names = static_cast<const char*>(elf) + sections[table.sh_link].sh_offset;
    for (const Elf64_Sym& symbol :
         records_at<Elf64_Sym>(elf, table.sh_offset, table.sh_size / sizeof(Elf64_Sym))) {
      const std::string name = names + symbol.st_name;
      if (!name.ends_with(".kd")) continue;
      kernels_[name.substr(0, name.size() - 3)] =
          kernel_at(*this, records_at<KernelDescriptor>(image_.data(), symbol.st_value, 1)[0]);
    }
  }
  disassemble();
}

CodeObject::~CodeObject() { close(file_); }

std::string CodeObject::run_tool(std::string_view tool, std::string_view arguments) const {
  const std::string command = fmt::format(
      "{} {}", tool,
      fmt::format(fmt::runtime(arguments), fmt::format("/proc/{}/fd/{}", getpid(), file_)));
  // NOLINTNEXTLINE(bugprone-command-processor): no part of the command comes from a user
  std::FILE* pipe = popen(command.c_str(), "re");
  std::string output;
  std::array<char, 1U << 16U> chunk{};
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), pipe)) {
    output.append(chunk.data(), count);
  }
  if (pclose(pipe) != 0) throw Failure("`{}` failed", command);
  return output;
}

/// An instruction's line is "<tab>text // address: word word <label>".
void CodeObject::disassemble() {
  const std::string listing = run_tool(LLVM_OBJDUMP, "--disassemble {}");
  Lines lines(listing);
  while (const std::optional<std::string_view> line = lines.next()) {
    const std::size_t comment = line->find("//");
    if (!line->starts_with('\t') || comment == std::string_view::npos) continue;
    const Tokens encoding = tokens_of(line->substr(comment + 2, line->find('<') - comment - 2));
    instructions_.push_back({.text = std::string(without_blanks(line->substr(0, comment))),
                             .address = std::stoull(std::string(encoding.front()), nullptr, 16),
                             .bytes = static_cast<std::uint32_t>(4 * (encoding.size() - 1))});
  }
  by_word_.resize(image().size() / 4);
  for (Instruction& each : instructions_) by_word_[each.address / 4] = &each;
}

const Kernel* CodeObject::find(const std::string& name) const {
  const auto found = kernels_.find(name);
  return found == kernels_.end() ? nullptr : &found->second;
}

const Instruction* CodeObject::lookup(std::uint64_t pc) const {
  const std::uint64_t word = (pc - reinterpret_cast<std::uintptr_t>(image_.data())) / 4;
  return word < by_word_.size() ? by_word_[word] : nullptr;
}

const Instruction& CodeObject::at(std::uint64_t pc) {
  const Instruction* found = lookup(pc);
  if (found == nullptr) throw Failure("a jump out of the code");
  if (found->execute == nullptr) by_word_[found->address / 4]->decode();
  return *found;
}

std::vector<std::vector<std::string>> CodeObject::source_lines(
    std::span<const std::uint64_t> addresses) const {
  constexpr std::size_t kAtOnce = 4096;  // a command's length is limited
  std::vector<std::vector<std::string>> stacks(1);
  for (std::size_t first = 0; first < addresses.size(); first += kAtOnce) {
    const auto some = addresses.subspan(first, std::min(kAtOnce, addresses.size() - first));
    const std::string output = run_tool(
        LLVM_SYMBOLIZER,
        fmt::format("--functions=none --relativenames --obj={{}} {:#x}", fmt::join(some, " ")));
    Lines lines(output);
    while (const std::optional<std::string_view> line = lines.next()) {
      if (line->empty()) {
        stacks.emplace_back();
      } else {
        stacks.back().emplace_back(line->substr(0, line->rfind(':')));
      }
    }
  }
  stacks.resize(addresses.size());
  return stacks;
}

std::string CodeObject::describe(std::uint64_t pc) const {
  const Instruction* found = lookup(pc);
  if (found == nullptr) return fmt::format("{:#x}", pc);
  return fmt::format("{:#x} `{}` ({})", found->address, found->text,
                     fmt::join(source_lines({&found->address, 1}).front(), ", from "));
}

}  // namespace lockstep::emulator

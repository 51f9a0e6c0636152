#include "sim/ptx/compile/function_builder.h"

#include <charconv>

#include "sim/machine/text.h"
#include "sim/ptx/compile/lowering.h"
#include "sim/ptx/isa/isa.h"

namespace kernelproof::sim::ptx {
namespace {

// The first non-null answer of `look`, from `scope` outwards.
template <class Look>
auto search(const Body& body, uint32_t scope, Look look) {
  for (;; scope = body.scopes[scope].parent) {
    if (const auto found = look(body.scopes[scope]); found || scope == 0) return found;
  }
}

template <class Map>
const typename Map::mapped_type* entry_of(const Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found == map.end() ? nullptr : &found->second;
}

// The prefix may itself end in digits, so every split is tried.
const Variable* range_holding(const Scope& scope, std::string_view name) {
  for (size_t split = name.size(); split-- > 1 && name[split] >= '0' && name[split] <= '9';) {
    const Variable* range = entry_of(scope.register_ranges, name.substr(0, split));
    uint32_t number = UINT32_MAX;
    std::from_chars(name.begin() + split, name.end(), number);
    if (range && number < range->range) return range;
  }
  return nullptr;
}

}  // namespace

uint32_t FunctionBuilder::build() {
  const uint32_t entry = current_ = new_block();
  for (const Variable& parameter : function.parameters) {
    if (parameter.space != Space::Param && (function.is_kernel || parameter.space != Space::Reg)) {
      malformed(parameter.line, text({"`", parameter.name, "` cannot be a parameter"}));
    }
    find_variable(parameter.name, 0, parameter.line);  // places them in their order
  }
  if (!function.is_kernel) {
    const Statement prologue = implicit("(entry)");
    Lowering lowering(*this, prologue);
    receive_arguments(lowering);
  }
  for (const Statement& statement : body_.statements) {
    if (statement.label.empty()) {
      lower(statement);
    } else {
      end_block(Ending::Jump, {}, {}, find_label(statement.label, statement.scope, 0));
    }
  }
  lower(implicit("ret"));
  block().ending = Ending::Exit;  // nothing leads here
  return entry;
}

Statement FunctionBuilder::implicit(std::string_view opcode) const {
  Statement statement;
  statement.opcode = opcode;
  statement.site = {std::string(opcode), function.line};
  return statement;
}

// An instruction that the simulator lacks stops only a launch that gets to it.
void FunctionBuilder::lower(const Statement& statement) {
  const uint32_t start = current_;
  const size_t steps = block().code.size(), sites = block().sites.size();
  try {
    Lowering lowering(*this, statement);
    const Lowerer lowerer = find_lowerer(statement.opcode);
    if (!lowerer) lowering.unsupported();
    lowerer(lowering);
    lowering.finish();
  } catch (const Error& error) {
    if (error.status != Status::NotSupported) throw;
    current_ = start;
    block().code.resize(steps), block().sites.resize(sites);
    Lowering instead(*this, statement);
    lower_refusal(instead, error.what());
    instead.rejoin();
  }
}

const Variable* FunctionBuilder::find_declaration(std::string_view name, uint32_t scope) const {
  return search(body_, scope, [&](const Scope& candidate) {
    const Variable* variable = entry_of(candidate.variables, name);
    return variable ? variable : range_holding(candidate, name);
  });
}

std::optional<Reg> FunctionBuilder::find_register(std::string_view name, uint32_t scope) {
  const Variable* variable = find_declaration(name, scope);
  if (!variable || variable->space != Space::Reg) return {};
  Reg& reg = registers_[{variable, name}];
  if (!reg) reg = linker.new_register(kind_of(variable->type), false);
  return reg;
}

std::optional<Placement> FunctionBuilder::find_variable(std::string_view name, uint32_t scope,
                                                        uint32_t line) {
  const Variable* variable = find_declaration(name, scope);
  if (!variable) return linker.find(name, line);
  if (variable->space == Space::Reg) return {};
  if (!placements_.count(variable)) {
    // Only a kernel's own parameters are in parameter space; those of calls are on the stack.
    const bool from_host =
        function.is_kernel && variable == entry_of(body_.scopes[0].variables, name);
    const bool on_stack = variable->space == Space::Param && !from_host;
    placements_[variable] = linker.place(*variable, on_stack ? Space::Local : variable->space);
  }
  return placements_[variable];
}

uint32_t FunctionBuilder::find_label(std::string_view name, uint32_t scope, uint32_t line) {
  const uint32_t* statement = search(
      body_, scope, [&](const Scope& candidate) { return entry_of(candidate.labels, name); });
  if (!statement) malformed(line, text({"there is no label `", name, "`"}));
  if (!label_blocks_.count(*statement)) label_blocks_[*statement] = new_block();
  return label_blocks_[*statement];
}

std::vector<uint32_t> FunctionBuilder::find_branch_table(std::string_view name, uint32_t scope,
                                                         uint32_t line) {
  const auto* labels = search(body_, scope, [&](const Scope& candidate) {
    return entry_of(candidate.branch_tables, name);
  });
  if (!labels) malformed(line, text({"there is no branch table `", name, "`"}));
  std::vector<uint32_t> targets;
  for (const std::string_view label : *labels) targets.push_back(find_label(label, scope, line));
  return targets;
}

uint32_t FunctionBuilder::new_block() {
  linker.program.blocks.emplace_back().function = number_;
  return linker.program.blocks.size() - 1;
}

void FunctionBuilder::end_block(Ending ending, const Instruction& last,
                                std::vector<uint32_t> targets, std::optional<uint32_t> next) {
  const uint32_t following = next ? *next : new_block();
  block().ending = ending;
  block().last = last;
  block().targets = std::move(targets);
  block().next = following;
  if (!last.site && !block().sites.empty()) block().last.site = block().sites.back();
  current_ = following;
  converged = ending == Ending::Converge;
}

}  // namespace kernelproof::sim::ptx

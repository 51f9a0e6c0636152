#include "sim/ptx/parse/variable.h"

#include <algorithm>

#include "sim/machine/status.h"
#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint64_t kMaxVariableBytes = 1ull << 36;

Variable parse_attributes(Lexer& lexer) {
  const std::optional<Space> space = peek_space(lexer);
  if (!space) lexer.fail("a state space");
  Variable variable{{}, *space, Type::B8, lexer.take().line};
  std::optional<Type> type;
  bool describes_pointee = false;
  while (lexer.peek().kind == Token::Directive) {
    const std::string_view word = lexer.take().text.substr(1);
    if (word == "align") {
      const uint32_t alignment = lexer.count();
      if (!alignment || alignment & (alignment - 1)) {
        malformed(variable.line, "an alignment is not a power of two");
      }
      if (!describes_pointee) variable.alignment = alignment;
    } else if (word == "attribute") {
      for (const char* token : {"(", ".managed", ")"}) lexer.expect(token);
      variable.managed = true;
    } else if (word == "ptr") {
      describes_pointee = true;
    } else if (!type && type_named(word)) {
      type = type_named(word);
    } else if (!describes_pointee || !space_named(word)) {
      unsupported(variable.line, text({"`.", word, "` in a declaration"}));
    }
  }
  if (!type) lexer.fail("a type");
  variable.type = *type;
  variable.bytes = bytes_of(*type);
  variable.alignment = std::max(variable.alignment, bytes_of(*type));
  return variable;
}

Variable parse_declarator(Lexer& lexer, Variable variable) {
  variable.name = lexer.name();
  if (lexer.accept("<")) {
    variable.range = lexer.count();
    lexer.expect(">");
  }
  while (lexer.accept("[")) {
    const uint64_t length = lexer.peek().text == "]" ? 0 : lexer.count();
    if (length && variable.bytes > kMaxVariableBytes / length) {
      malformed(variable.line, text({"`", variable.name, "` is too large"}));
    }
    variable.bytes *= length;
    lexer.expect("]");
  }
  return variable;
}

// `name`, `generic(name)`, either with an offset.
void parse_address(Lexer& lexer, Variable& variable, int byte) {
  const bool generic = lexer.accept("generic");
  if (generic) lexer.expect("(");
  Relocation relocation{variable.initial.size(), lexer.name(), 0, byte};
  if (generic) lexer.expect(")");
  if (lexer.accept("+")) relocation.addend = lexer.literal().bits;
  variable.relocations.push_back(relocation);
}

void parse_element(Lexer& lexer, Variable& variable) {
  const uint32_t size = bytes_of(variable.type);
  uint64_t bits = 0;
  if (lexer.peek().kind == Token::Name) {
    if (size != 8) malformed(lexer.peek().line, "an address needs a 64-bit variable");
    parse_address(lexer, variable, -1);
  } else {
    const Literal value = lexer.literal();
    const bool is_float = variable.type == Type::F32 || variable.type == Type::F64;
    bits = is_float ? value.as_float(size) : value.bits;
    // A byte array holds an address as `0xFF(name), 0xFF00(name), ...`.
    if (bits && lexer.accept("(")) {
      parse_address(lexer, variable, __builtin_ctzll(bits) / 8);
      lexer.expect(")");
    }
  }
  for (uint32_t byte = 0; byte < size; ++byte) variable.initial.push_back(bits >> 8 * byte);
}

void parse_initialiser(Lexer& lexer, Variable& variable) {
  if (lexer.accept("{")) {
    if (lexer.peek().text == "{") unsupported(variable.line, "nested initialisers");
    do parse_element(lexer, variable);
    while (lexer.accept(","));
    lexer.expect("}");
  } else {
    parse_element(lexer, variable);
  }
  if (variable.bytes == 0) variable.bytes = variable.initial.size();
  if (variable.initial.size() > variable.bytes) {
    malformed(variable.line, text({"`", variable.name, "` has too many initial values"}));
  }
}

}  // namespace

std::optional<Space> peek_space(const Lexer& lexer) {
  if (lexer.peek().kind != Token::Directive) return {};
  return space_named(lexer.peek().text.substr(1));
}

Variable parse_parameter(Lexer& lexer) { return parse_declarator(lexer, parse_attributes(lexer)); }

std::vector<Variable> parse_variables(Lexer& lexer) {
  const Variable attributes = parse_attributes(lexer);
  std::vector<Variable> variables;
  do {
    variables.push_back(parse_declarator(lexer, attributes));
    if (lexer.accept("=")) parse_initialiser(lexer, variables.back());
  } while (lexer.accept(","));
  lexer.expect(";");
  return variables;
}

std::vector<Variable> parse_supported_variables(Lexer& lexer) {
  try {
    return parse_variables(lexer);
  } catch (const Error& error) {
    if (error.status != Status::NotSupported) throw;
    lexer.skip_past(";");
    return {};
  }
}

}  // namespace kernelproof::sim::ptx

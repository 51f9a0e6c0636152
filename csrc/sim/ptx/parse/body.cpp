#include "sim/ptx/parse/body.h"

#include <array>

#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {
namespace {

std::string on_one_line(std::string_view written) {
  std::string line;
  line.reserve(written.size());
  for (const char c : written) {
    if (static_cast<unsigned char>(c) > ' ') {
      line += c;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  if (!line.empty() && line.back() == ' ') line.pop_back();
  return line;
}

class BodyParser {
 public:
  BodyParser(const Module& module, const Function& function)
      : module_(module), first_file_(function.first_file), lexer_(function.body, function.line) {
    body_.scopes.emplace_back();
    for (const Variable& result : function.results) declare(result);
    for (const Variable& parameter : function.parameters) declare(parameter);
  }

  Body parse() {
    while (lexer_.peek().kind != Token::End) {
      if (lexer_.accept("{")) {
        body_.scopes.push_back({scope_});
        scope_ = body_.scopes.size() - 1;
      } else if (lexer_.accept("}")) {
        scope_ = body_.scopes[scope_].parent;
      } else if (peek_space(lexer_)) {
        for (const Variable& variable : parse_supported_variables(lexer_)) declare(variable);
      } else if (lexer_.accept(".loc")) {
        parse_location();
      } else if (lexer_.accept(".pragma")) {
        lexer_.skip_past(";");
      } else if (!lexer_.accept(";")) {
        parse_statement();
      }
    }
    return std::move(body_);
  }

 private:
  using Position = std::array<uint32_t, 3>;  // file, line, column

  void declare(const Variable& variable) {
    Scope& scope = body_.scopes[scope_];
    auto& names = variable.range ? scope.register_ranges : scope.variables;
    if (!names.emplace(variable.name, variable).second) {
      malformed(variable.line, text({"`", variable.name, "` is declared twice"}));
    }
  }

  Position parse_position() {
    return {first_file_ + lexer_.count(), lexer_.count(), lexer_.count()};
  }

  // An inlined position names its call site, whose own call site an earlier `.loc` gave.
  void parse_location() {
    const bool counts_on = lexer_.is_in_inline_assembly();  // LLVM does, for each line of that
    const Position position = parse_position();
    const SourceLine here{position[0], position[1]};
    Location location{here, here};
    const auto file = module_.files.find(here.file);
    while (lexer_.accept(",")) {
      if (lexer_.accept("function_name")) {
        lexer_.take();
        if (lexer_.accept("+")) lexer_.literal();
        continue;
      }
      lexer_.expect("inlined_at");
      const Position call = parse_position();
      const SourceLine line{call[0], call[1]};
      location = locations_.emplace(call, Location{line, line}).first->second;
      if (file != module_.files.end() && !is_vendor_file(file->second)) location.source = here;
    }
    if (counts_on) return;
    locations_[position] = location;
    if (here.line && file != module_.files.end()) location_ = location;
  }

  void parse_offset(Operand& operand) {
    if (lexer_.accept("+") || lexer_.peek().text == "-") operand.value = lexer_.literal();
  }

  Operand parse_scalar() {
    Operand operand;
    operand.negated = lexer_.accept("!");
    if (lexer_.peek().kind != Token::Name) {
      operand.kind = Operand::Number;
      operand.value = lexer_.literal();
      return operand;
    }
    operand.name = lexer_.name();
    if (lexer_.peek().kind == Token::Directive &&
        lexer_.peek().text.begin() == operand.name.end()) {
      operand.name = {operand.name.data(),
                      operand.name.size() + lexer_.take().text.size()};  // %tid.x
    }
    parse_offset(operand);
    return operand;
  }

  Operand parse_group(Operand::Kind kind, std::string_view closing) {
    Operand group{kind};
    if (lexer_.accept(closing)) return group;
    do group.elements.push_back(parse_scalar());
    while (lexer_.accept(","));
    lexer_.expect(closing);
    return group;
  }

  Operand parse_operand() {
    if (lexer_.accept("{")) return parse_group(Operand::Vector, "}");
    if (lexer_.accept("(")) return parse_group(Operand::List, ")");
    const bool is_address = lexer_.accept("[");
    Operand operand = parse_scalar();
    if (is_address) {
      operand.kind = Operand::Address;
      // The coordinates of a tensor or a texture come last.
      while (lexer_.accept(",")) {
        operand.elements =
            (lexer_.accept("{") ? parse_group(Operand::Vector, "}") : parse_scalar()).elements;
      }
      lexer_.expect("]");
    } else if (lexer_.accept("|")) {
      return {Operand::Pair, {}, {}, false, {operand, parse_scalar()}};
    }
    return operand;
  }

  void parse_labelled(Statement statement, std::string_view label) {
    Scope& scope = body_.scopes[scope_];
    if (lexer_.accept(".callprototype") || lexer_.accept(".calltargets")) {
      lexer_.skip_past(";");  // a call carries its own sizes
    } else if (lexer_.accept(".branchtargets")) {
      do scope.branch_tables[label].push_back(lexer_.name());
      while (lexer_.accept(","));
      lexer_.expect(";");
    } else if (scope.labels.emplace(label, body_.statements.size()).second) {
      statement.label = label;
      body_.statements.push_back(std::move(statement));
    } else {
      malformed(statement.site.position, text({"the label `", label, "` is defined twice"}));
    }
  }

  void parse_statement() {
    const Token first = lexer_.peek();
    Statement statement;
    statement.scope = scope_;
    if (const auto known = module_.locations.find(first.line); known != module_.locations.end()) {
      location_ = known->second;
    }
    statement.site = {{}, first.line, location_.source, location_.caller};
    if (lexer_.accept("@")) statement.guard = Operand{Operand::Name, {}, {}, lexer_.accept("!")};
    if (statement.guard) statement.guard->name = lexer_.name();
    if (lexer_.peek().kind != Token::Name) lexer_.fail("an instruction");
    statement.opcode = lexer_.name();
    if (!statement.guard && lexer_.accept(":")) return parse_labelled(statement, statement.opcode);

    statement.modifiers.reserve(4), statement.operands.reserve(4);
    while (lexer_.peek().kind == Token::Directive) {
      statement.modifiers.push_back(lexer_.take().text.substr(1));
    }
    if (lexer_.peek().text != ";") {
      do statement.operands.push_back(parse_operand());
      while (lexer_.accept(","));
    }
    statement.site.instruction =
        on_one_line({first.text.data(), size_t(lexer_.peek().text.data() - first.text.data())});
    lexer_.expect(";");
    body_.statements.push_back(std::move(statement));
  }

  const Module& module_;
  const uint32_t first_file_;
  Lexer lexer_;
  Body body_;
  uint32_t scope_ = 0;
  Location location_;
  std::map<Position, Location> locations_;
};

}  // namespace

Body parse_body(const Module& module, const Function& function) {
  return BodyParser(module, function).parse();
}

}  // namespace kernelproof::sim::ptx

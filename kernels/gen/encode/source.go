package main

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
)

// Both architectures lay out arguments and structs alike.
var sizes = types.SizesFor("gc", "amd64")

// A source is the type-checked lane code. Its exported functions are kernels.
type source struct {
	files     *token.FileSet
	pkg       *types.Package
	info      *types.Info
	functions map[types.Object]*ast.FuncDecl
	kernels   []*ast.FuncDecl
}

func loadSource(dir string) (*source, error) {
	s := &source{files: token.NewFileSet(), functions: map[types.Object]*ast.FuncDecl{}, info: &types.Info{
		Types:      map[ast.Expr]types.TypeAndValue{},
		Defs:       map[*ast.Ident]types.Object{},
		Uses:       map[*ast.Ident]types.Object{},
		Selections: map[*ast.SelectorExpr]*types.Selection{},
	}}
	paths, err := filepath.Glob(filepath.Join(dir, "lane_*.go"))
	if err != nil {
		return nil, err
	}
	var files []*ast.File
	for _, path := range append([]string{filepath.Join(dir, "intrinsics.go")}, paths...) {
		file, err := parser.ParseFile(s.files, path, nil, 0)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	// Only the signatures of intrinsics matter, so their imports are not needed.
	files[0].Decls = slices.DeleteFunc(files[0].Decls, func(d ast.Decl) bool {
		fn, ok := d.(*ast.FuncDecl)
		if ok {
			fn.Body = nil
		}
		return !ok
	})
	if s.pkg, err = new(types.Config).Check("encode", s.files, files, s.info); err != nil {
		return nil, err
	}
	for _, file := range files[1:] {
		for _, d := range file.Decls {
			if fn, ok := d.(*ast.FuncDecl); ok {
				s.functions[s.info.Defs[fn.Name]] = fn
				if fn.Name.IsExported() {
					s.kernels = append(s.kernels, fn)
				}
			}
		}
	}
	return s, nil
}

func (s *source) signature(fn *ast.FuncDecl) *types.Signature {
	return s.info.Defs[fn.Name].Type().(*types.Signature)
}

// arguments lays out a function's receiver and parameters on the stack.
func (s *source) arguments(fn *ast.FuncDecl) (params []*types.Var, offsets []int64, size int64) {
	signature := s.signature(fn)
	if signature.Recv() != nil {
		params = append(params, signature.Recv())
	}
	params = slices.AppendSeq(params, signature.Params().Variables())
	offsets = sizes.Offsetsof(params)
	last := len(params) - 1
	return params, offsets, offsets[last] + sizes.Sizeof(params[last].Type())
}

func (s *source) is(e ast.Expr, kinds ...types.BasicKind) bool {
	basic, ok := types.Default(s.info.TypeOf(e)).(*types.Basic)
	return ok && slices.Contains(kinds, basic.Kind())
}

func (s *source) isParameter(id *ast.Ident) bool {
	return s.info.Uses[id].(*types.Var).Kind() == types.ParamVar
}

func (s *source) isConstant(e ast.Expr) bool { return s.info.Types[e].Value != nil }

func (s *source) integer(e ast.Expr) int64 {
	n, _ := constant.Int64Val(constant.ToInt(s.info.Types[e].Value))
	return n
}

func isStruct(typ types.Type) bool {
	_, ok := typ.Underlying().(*types.Struct)
	return ok
}

func fieldOffset(typ types.Type, index int) int64 {
	return sizes.Offsetsof(slices.Collect(typ.Underlying().(*types.Struct).Fields()))[index]
}

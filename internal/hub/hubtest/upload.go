package hubtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
)

// A post holds the fields of every JSON body that uploads send.
type post struct {
	Name, Organization, Visibility string

	Files []struct {
		Path   string
		Size   int
		Sample []byte
	}
	Operation string
	Objects   []struct {
		OID  string
		Size int
	}
	OID   string
	Size  int
	Parts []struct {
		PartNumber int
		ETag       string
	}
}

func (s *Server) serveUpload(w http.ResponseWriter, r *http.Request, id, action string) {
	var body post
	var reply any
	var err error
	if action != "commit" {
		err = json.NewDecoder(r.Body).Decode(&body)
	}
	switch {
	case err != nil, id == "validate-yaml/":
	case id == "lfs/complete":
		err = s.complete(action, body)
	case !authorized(r):
		refuse(w, http.StatusUnauthorized, "Unauthorized")
		return
	case id == "lfs/verify":
		if data, ok := s.objects[body.OID]; !ok || len(data) != body.Size {
			err = errors.New("the object is not stored")
		}
	case id == "repos/create":
		id = body.Organization + "/" + body.Name
		if reply = (object{"url": s.URL + "/" + id}); s.repos[id] != nil {
			w.WriteHeader(http.StatusConflict)
		} else {
			s.add(id, Files{".gitattributes": []byte("*.gguf filter=lfs\n")}).Private = body.Visibility == "private"
		}
	case s.repos[id] == nil:
		refuse(w, http.StatusNotFound, "RepoNotFound")
		return
	case action == "preupload":
		reply, err = preupload(s.repos[id], body)
	case action == "info" && r.Header.Get("Content-Type") == "application/vnd.git-lfs+json" && body.Operation == "upload":
		reply = s.batch(body)
	case action == "commit" && r.Header.Get("Content-Type") == "application/x-ndjson":
		reply, err = s.commit(id, r.Body)
	default:
		err = errors.New("unknown request")
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
	} else if reply != nil {
		sendJSON(w, reply)
	} else {
		sendJSON(w, object{})
	}
}

func preupload(repo *Repo, body post) (any, error) {
	var files []object
	for _, file := range body.Files {
		if len(file.Sample) != min(512, file.Size) || len(body.Files) > 256 {
			return nil, errors.New("a wrong sample, or too many files")
		}
		mode := "regular"
		if isLarge(file.Path, file.Size) {
			mode = "lfs"
		}
		files = append(files, object{"path": file.Path, "uploadMode": mode, "shouldIgnore": string(repo.Head()[".gitignore"]) == file.Path})
	}
	return object{"files": files}, nil
}

func (s *Server) batch(body post) any {
	var objects []object
	for _, o := range body.Objects {
		answer := object{"oid": o.OID, "size": o.Size}
		objects = append(objects, answer)
		if _, stored := s.objects[o.OID]; stored {
			continue
		}
		upload := object{"href": s.signed(o.OID)}
		if o.Size > PartBytes {
			id := strconv.Itoa(len(s.uploads))
			s.uploads[id] = map[int][]byte{}
			header := object{"chunk_size": strconv.Itoa(PartBytes)}
			for part := 1; (part-1)*PartBytes < o.Size; part++ {
				header[fmt.Sprintf("%05d", part)] = s.signed(fmt.Sprintf("%s/%d", id, part))
			}
			upload = object{"href": s.URL + "/lfs/complete/" + id, "header": header}
		}
		answer["actions"] = object{"upload": upload, "verify": object{"href": s.URL + "/lfs/verify"}}
	}
	return object{"objects": objects}
}

func (s *Server) servePut(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(r.Body)
	id, part, isPart := strings.Cut(r.URL.Path[1:], "/")
	number, _ := strconv.Atoi(part)
	switch {
	case err != nil || r.ContentLength < 0 || !isPart && sha256Of(data) != id:
		w.WriteHeader(http.StatusBadRequest)
	case isPart:
		s.uploads[id][number] = data
		w.Header().Set("ETag", strconv.Quote(gitID(data)))
	default:
		s.objects[id] = data
	}
}

func (s *Server) complete(id string, body post) error {
	var data []byte
	for i, part := range body.Parts {
		sent := s.uploads[id][part.PartNumber]
		if part.PartNumber != i+1 || part.ETag != strconv.Quote(gitID(sent)) {
			return errors.New("a part is out of order or has another etag")
		}
		data = append(data, sent...)
	}
	if sha256Of(data) != body.OID {
		return errors.New("the parts do not make the object")
	}
	s.objects[body.OID] = data
	return nil
}

func (s *Server) commit(id string, body io.Reader) (any, error) {
	files := maps.Clone(s.repos[id].Head())
	for lines, first := json.NewDecoder(body), true; lines.More(); first = false {
		var line struct {
			Key   string
			Value struct {
				Summary, Path, Encoding, OID string
				Content                      []byte
			}
		}
		if err := lines.Decode(&line); err != nil {
			return nil, err
		}
		switch value := line.Value; {
		case first && line.Key == "header" && value.Summary != "":
		case !first && line.Key == "file" && value.Encoding == "base64":
			files[value.Path] = value.Content
		case !first && line.Key == "lfsFile" && s.objects[value.OID] != nil:
			files[value.Path] = s.objects[value.OID]
		case !first && line.Key == "deletedFile" && files[value.Path] != nil:
			delete(files, value.Path)
		default:
			return nil, fmt.Errorf("a wrong %q line for %q", line.Key, value.Path)
		}
	}
	commits := s.add(id, files).Commits
	head := commits[len(commits)-1]
	return object{"commitOid": head, "commitUrl": s.URL + "/" + id + "/commit/" + head}, nil
}
